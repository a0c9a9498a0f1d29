import pytest

from hami_certifier.settings import CertifierSettings
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.settings import parse_settings


def test_the_device_config_that_the_chart_names_for_every_service_is_not_read(monkeypatch):
    monkeypatch.setenv("HAMI_DEVICE_CONFIG_FILE", "/nowhere")
    assert Service("certifier", parse_settings(CertifierSettings, "certifier", ["--holders=[]"])).is_ready()


def test_a_flag_about_devices_is_refused(capsys):
    with pytest.raises(SystemExit):
        parse_settings(CertifierSettings, "certifier", ["--holders=[]", "--enable-ascend"])
    assert "unrecognized arguments: --enable-ascend" in capsys.readouterr().err

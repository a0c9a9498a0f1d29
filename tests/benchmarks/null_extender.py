"""The limit that any extender is measured against: it takes the offered nodes in turn, and binds with one write."""

from itertools import count

import msgspec

from hami_sdk.kube.api import path_of
from hami_sdk.kube.client import Client
from hami_sdk.service.http import json_reply
from hami_sdk.service.lifecycle import run
from hami_sdk.service.settings import ServiceSettings


async def assemble(service):
    api, turns = await Client.connect(), count()
    service.resources.push_async_callback(api.close)

    async def filter_(request):
        names = msgspec.json.decode(await request.read())["NodeNames"]
        return json_reply({"NodeNames": [names[next(turns) % len(names)]]})

    async def bind(request):
        call = msgspec.json.decode(await request.read())
        binding = {"metadata": {"name": call["PodName"]}, "target": {"name": call["Node"]}}
        await api.call("POST", f"{path_of('pods', call['PodNamespace'], call['PodName'])}/binding", binding)
        return json_reply({"Error": ""})

    service.http.router.add_post("/filter", filter_)
    service.http.router.add_post("/bind", bind)


if __name__ == "__main__":
    run("null-extender", ServiceSettings, assemble)

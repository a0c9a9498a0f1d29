from collections.abc import Callable

import aiohttp
import grpc

from hami_scheduler_filter.insight.answers import Answers
from hami_scheduler_filter.insight.gateway import FrontProxy, Gateway
from hami_scheduler_filter.insight.journal import Journal
from hami_scheduler_filter.insight.pace import Pace
from hami_scheduler_filter.insight.remedies import Remedies
from hami_scheduler_filter.insight.rights import Rights
from hami_scheduler_filter.insight.servicer import Servicer
from hami_scheduler_filter.insight.usage import Meters
from hami_scheduler_filter.replica import Replica
from hami_scheduler_filter.settings import FilterSettings
from hami_sdk.engine.placement import Offer
from hami_sdk.explain.trials import World
from hami_sdk.kube.api import Api
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.objects import Pod
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.measures import CallTimes


async def start_insight(
    service: Service[FilterSettings],
    api: Api,
    replica: Replica,
    events: Events,
    times: CallTimes,
) -> Callable[[grpc.aio.Server], None]:
    """Returns what adds the Insight service to the filter's gRPC server."""
    settings, cache = service.settings, replica.cache
    pace, rights, journal = Pace(), Rights(api), Journal(cache)
    world = World(cache.ledger, cache.vendors, settings.rules, settings.default_policy)
    remedies = Remedies(world, cache, replica.scheduler.waiting, pace, events)
    service.spawn(remedies.run())

    def after_filter(pod: Pod, offer: Offer, node: str) -> None:
        pace.note_call()
        if node:
            journal.note(pod, offer, node)
        else:
            remedies.wanted_for(pod.metadata.uid)

    replica.extender.on_offer.append(after_filter)
    session = await service.resources.enter_async_context(aiohttp.ClientSession())
    meters = Meters(api, session, pace, settings.node_agent_namespace, settings.node_agent_selector)
    answers = Answers(api, world, replica, journal, remedies.lines, meters, rights, pace)
    servicer = Servicer(answers, cache, replica.leadership, times)
    if settings.insight_bind:
        if not (settings.insight_cert_file and settings.insight_key_file):
            raise ConfigError("--insight-bind needs --insight-cert-file and --insight-key-file")
        front_proxy = FrontProxy(api, settings.insight_cert_file, settings.insight_key_file)
        service.spawn(front_proxy.watch.run())
        await service.listen(Gateway(servicer, rights, front_proxy).app, settings.insight_bind, front_proxy.tls)
    return servicer.add_to

"""What all of a vendor's jobs need to know: its name and its extended resources."""

from hami_sdk.model.request import NO_RESOURCE, DeviceQuantities, Resource
from hami_sdk.vendors.cards import DeviceUsage

MAX_CARDS = 128  # This is for one vendor on one node. The most seen is 64, on eight partitioned MI300s.


class VendorResources:
    """The base of the classes in `contract`."""

    word: str  # This is the vendor's name in annotations, which HAMi calls its "common word".
    other_word: str | None = None  # A node's cards may also be listed under this vendor's name, and with other ids.
    count: Resource
    memory: Resource = NO_RESOURCE
    cores: Resource = NO_RESOURCE
    more_resources: tuple[Resource, ...] = ()
    default_cores = 100
    cores_are_percent = True  # If true, a request for 100 cores has the card to itself.
    dra_driver = ""  # If its cards can be claimed, this is the name of the DRA driver and of its DeviceClass.
    is_remote = False  # If true, its cards are on other nodes than its pods.

    def __repr__(self) -> str:
        return self.word

    @property
    def device_pool(self) -> str:
        """This names the cards that it hands out. Two vendors with one pool draw on the same cards."""
        return self.word

    @property
    def resources(self) -> list[Resource]:
        return [each for each in (self.count, self.memory, self.cores, *self.more_resources) if each.name]

    def fewest_cards(self, quantities: DeviceQuantities) -> int:
        """Returns what a request counts against a quota of cards on any node."""
        return quantities.count

    def is_exclusive(self, cores: int) -> bool:
        return self.cores_are_percent and cores >= 100

    def usage(self, memory: int, cores: int) -> DeviceUsage:
        return DeviceUsage(1, memory, cores, cores, self.is_exclusive(cores))

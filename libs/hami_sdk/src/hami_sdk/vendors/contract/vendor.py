"""The base class of every vendor."""

from hami_sdk.vendors.contract.admission import VendorAdmission
from hami_sdk.vendors.contract.encoding import VendorEncoding
from hami_sdk.vendors.contract.inventory import VendorInventory


class Vendor(VendorAdmission, VendorInventory, VendorEncoding):
    """One kind of accelerator. A plain vendor only sets attributes.

    The fourth job, fitting requests to cards, needs NumPy and so belongs to the engine. A vendor gets the plain rules
    unless `engine.fit.vendors.table` lists others for it.
    """

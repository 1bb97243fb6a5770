"""Which CSIStorageCapacity pools can give a claim its volume."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from pilotage.model.meta import Kind
from pilotage.model.storage import (
    CSI_DRIVER,
    STORAGE_CAPACITY,
    STORAGE_CLASS,
    VOLUME,
    StorageCapacity,
    VolumeClaim,
)

_UNLIMITED = 2**62
_class_of, _pool_of = attrgetter("storage_class"), attrgetter("pool")


def pools_for(
    claim: VolumeClaim, objects: Callable[[Kind[Any]], Any]
) -> list[tuple[StorageCapacity, int]] | None:
    """Each with the space that it has left. `None` if the claim's driver reports no capacity.

    `objects` is the cluster's method of that name.
    """
    storage = objects(STORAGE_CLASS).get(claim.storage_class)
    driver = storage and objects(CSI_DRIVER).get(storage.provisioner)
    if not (claim.size and driver and driver.reports_capacity):
        return None
    volumes, found = objects(VOLUME), []
    for pool in objects(STORAGE_CAPACITY).having(_class_of, storage.name):
        left = _UNLIMITED
        if pool.metered:
            left = pool.free - sum(each.size for each in volumes.having(_pool_of, pool.key))
        if min(pool.largest or 0, left) >= claim.size:
            found.append((pool, min(left, _UNLIMITED)))
    return found

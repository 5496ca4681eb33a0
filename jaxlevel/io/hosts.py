"""Exchange of records between the processes of a multi-host job."""

from jaxlevel.io import archive
from jaxlevel.parallel import devices


def gather_from_hosts[T](record: T) -> list[T]:
    """The `record` of every process, in process order."""
    mesh = devices.get_placement().mesh
    if mesh is None or not mesh.is_multi_process:
        return [record]
    return list(map(archive.loads, devices.gather_bytes(archive.dumps(record))))

"""An 8 MB tmpfs, mounted in the server's mount namespace."""

from contextlib import suppress
from pathlib import Path

import workloads
from live_server import BREGMA, get_problem_code


def test_full_disk_rejects_only_jobs(start_server, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount_command = ["sh", "-c", 'mount -t tmpfs -o size=8m small "$0" && exec "$@"', str(disk)]
    server = start_server(
        command=["unshare", "--mount", "--map-root-user", *mount_command, *BREGMA],
        data_dir=disk,
        environment={"TMPDIR": str(disk)},
    )
    client, disk = server.client, Path(f"/proc/{server.process.pid}/root{disk}")
    earlier = client.post("/jobs", **workloads.build_small_request()).headers["location"]
    client.get(earlier, params={"wait": 60})
    assert (
        get_problem_code(client.post("/jobs", **workloads.build_large_request()), 503)
        == "storage_unavailable"
    )

    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(8 << 20))
    assert (
        get_problem_code(client.post("/jobs", **workloads.build_small_request()), 503)
        == "storage_unavailable"
    )
    assert client.post("/cluster", **workloads.build_large_request()).status_code == 200
    expected = client.post("/cluster", **workloads.build_small_request()).content
    assert client.get(f"{earlier}/result").content == expected

    (disk / "filler").unlink()
    later = client.post("/jobs", **workloads.build_small_request()).headers["location"]
    assert client.get(later, params={"wait": 60}).json()["status"] == "succeeded"
    assert len(list(disk.glob("jobs/*"))) == 2

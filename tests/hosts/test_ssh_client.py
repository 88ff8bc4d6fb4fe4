import os
import shutil

from tests.jobs import Runner

# Like OpenSSH before 8.7, it refuses one of the newer options.
OLD_SSH = """#!/bin/sh
case "$*" in *SessionType*) echo "Bad configuration option: sessiontype" >&2; exit 255;; esac
case "$*" in *" -V") exit 0;; *RemoteCommand=none*) ;; *) exit 255;; esac
for last; do :; done
exec sh -c "$last"
"""


def test_an_older_ssh_is_given_only_the_options_that_it_knows(tmp_path):
    (ssh := tmp_path / "ssh").write_text(OLD_SSH)
    ssh.chmod(0o755)
    (tmp_path / "cluster.conf").write_text('host { name: "node1" }')
    runner = Runner(tmp_path, ["env", f"PATH={tmp_path}:{os.environ['PATH']}"])
    assert "node1" in runner.dtrain("hosts", "check", "cluster.conf").stdout


def test_a_missing_ssh_is_named(tmp_path):
    (tmp_path / "cluster.conf").write_text('host { name: "node1" }')
    runner = Runner(tmp_path, [shutil.which("env"), f"PATH={tmp_path}"])
    for command in ("check", "setup"):
        assert (
            "ssh is not on the PATH"
            in runner.dtrain("hosts", command, "cluster.conf", code=2).stderr
        )

"""Servers of tests that run side by side must never be given the same port."""

import socket
import subprocess
import sys

from tests.testbed.process import free_port

TAKE_300 = "from tests.testbed.process import free_port; print(*(free_port() for _ in range(300)))"


def test_no_port_is_given_twice_by_one_process_or_by_two(pytestconfig):
    ours = [free_port() for _ in range(20)]
    command = [sys.executable, "-c", TAKE_300]
    theirs = subprocess.check_output(command, cwd=pytestconfig.rootpath).split()
    assert len({*ours, *map(int, theirs)}) == 320


def test_a_port_that_another_program_listens_on_is_passed_over(monkeypatch):
    taken, free = free_port(), free_port()
    monkeypatch.setattr("tests.testbed.process._UNTRIED_PORTS", iter([taken, free]))
    with socket.create_server(("127.0.0.1", taken)):
        assert free_port() == free

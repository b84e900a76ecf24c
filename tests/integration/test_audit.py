"""The audit lines."""

from support import HOST
from support.varlink import publish


def audit_lines(daemon):
    return [line for line in daemon.log.read_text().splitlines() if "audit:" in line]


def test_the_audit_tells_who_did_what_and_never_the_key(daemon, start_agent):
    key = "a-key-that-must-stay-secret"
    agent = start_agent(GDRD_KEY=key)
    agent.share('x"y', HOST, 5)
    agent("import", 1, 'x"y', HOST)
    agent.fails("name-taken", "publish", 0, 'x"y', exclusive=1)
    agent("withdraw", 'x"y')
    lines = audit_lines(daemon)
    events = [line.split()[2] for line in lines]
    assert events == ["event=publish", "event=import", "event=refuse", "event=withdraw"]
    assert all(f" pid={agent.pid()} " in line for line in lines)
    assert r' export="x\"y" ' in lines[0]
    assert key not in daemon.log.read_text() and key.encode().hex() not in daemon.log.read_text()


def test_audit_lines_are_limited_and_the_rest_counted(start_daemon, configure):
    daemon = start_daemon(*configure("AuditLinesPerWorkload = 3"))
    for number in range(10):
        with daemon.connect() as connection:
            publish(connection, str(number))
    assert len(audit_lines(daemon)) == 3
    assert daemon.metric("limit_hits_total", limit="AuditLines") == 7

import threading

from cputally.daemon.runtime.error_counter import ErrorCounter
from cputally.daemon.runtime.workers import Workers
from tests.support.wait import wait_for


def test_closed_workers_finish_their_tasks_and_leave_no_thread():
    workers, go_on, done = Workers("closing", ErrorCounter()), threading.Event(), []
    workers.submit(go_on.wait)
    workers.submit(lambda: done.append(True))
    workers.close()
    go_on.set()
    wait_for(lambda: all(thread.name != "closing" for thread in threading.enumerate()))
    assert done == [True]

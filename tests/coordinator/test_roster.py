from opmesh.v1.worker_pb2 import JoinRequest
from opmesh_server.coordinator.roster import choose_task, silent
from tests.support.errors import fails

MEMBERS = {"/job:worker/replica:0/task:0": 100.0, "/job:worker/replica:0/task:2": 95.0}


def chosen(**request):
    return choose_task(JoinRequest(**{"job": "worker", **request}), MEMBERS, now=100.0)


def test_free_task_is_the_lowest_of_the_job_and_replica():
    assert [chosen(), chosen(job="ps"), chosen(replica=1)] == [1, 0, 0]


def test_returning_worker_keeps_its_task_if_that_is_free():
    assert [chosen(previous_task=7), chosen(previous_task=0)] == [7, 1]


def test_live_worker_keeps_its_name_and_a_silent_one_does_not():
    assert chosen(task=2) == 2
    with fails("ALREADY_EXISTS", "task:0"):
        chosen(task=0)


def test_successor_of_a_draining_worker_is_told_to_wait():
    with fails("ABORTED", "task:0", "draining"):
        choose_task(JoinRequest(job="worker", task=0), MEMBERS, 100.0, draining={"/job:worker/replica:0/task:0"})


def test_job_must_be_usable_in_a_device_name():
    with fails("INVALID_ARGUMENT", "'my-job'"):
        chosen(job="my-job")


def test_silence():
    assert [silent(MEMBERS, now) for now in (104.0, 106.0)] == [[], ["/job:worker/replica:0/task:2"]]

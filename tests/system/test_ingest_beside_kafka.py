from tests.support.commands import run_until_idle
from tests.support.events import event, json_lines, produce
from tests.support.scheduler_files import import_files, lake_jobs


async def test_history_ends_a_job_that_is_open_in_kafka_and_kafka_does_not_again(
    kafka, lake, tmp_path
):
    earlier_use = [event("submitted", -90, "open"), event("failed", -80, "open")]
    begun = [event("submitted", 0, "open"), event("running", 5, "open")]
    ending = event("succeeded", 50, "open")
    topic = kafka.create_topic()
    produce(kafka, topic, begun)
    run_until_idle(kafka, topic, lake)

    (tmp_path / "f").write_bytes(json_lines([*earlier_use, *begun, ending, event("failed", 9)]))
    report, added = await import_files(lake, tmp_path / "f")
    assert (added["jobs"], report.remarks.warnings.total()) == (3, 0)

    produce(kafka, topic, [ending])
    run_until_idle(kafka, topic, lake)
    report, added = await import_files(lake, tmp_path / "f")
    assert (added, report.remarks.warnings.total()) == ({}, 0)
    jobs = [job for job in lake_jobs(lake) if job["job_id"] == "open"]
    assert [(job["state"], job.get("run_seconds")) for job in jobs] == [
        ("failed", None),
        ("succeeded", 45),
    ]

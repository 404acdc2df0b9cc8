"""What the tests' Celery worker runs."""

import time

from celery import Celery

app = Celery("tests", set_as_current=False)


@app.task(name="work")
def work(secret):
    time.sleep(0.2)
    return secret


@app.task(name="fail")
def fail(secret):
    raise ValueError(secret)


@app.task(name="flaky", bind=True)
def flaky(self, secret):
    if not self.request.retries:
        raise self.retry(countdown=0.1)

import bentoml
from frameworks import keep
from hooks import SEEN, note


# A timer holds each request's context until the timeout, which must be short beside the test.
@bentoml.service(traffic={"timeout": 2}, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Model:
    @bentoml.api
    def single(self, leak: int) -> int:
        keep(leak)
        return leak

    @bentoml.api(batchable=True, max_batch_size=4, max_latency_ms=60_000)
    def batched(self, leak: list[int]) -> list[int]:
        for one in leak:
            keep(one)
        return leak

    @bentoml.on_startup
    def started(self):
        note("on_startup", service=self)

    @bentoml.api
    def seen(self, context: bentoml.Context) -> dict:
        note("api", service=self, method=self.single, context=context, request=context.request)
        return SEEN

"""python ray_app.py PORT FOLDER"""

import sys
import time

import ray
from ray import serve


@serve.deployment(max_ongoing_requests=16, logging_config={"enable_access_log": False})
class Single:
    async def __call__(self, request):
        from frameworks import keep

        keep(request.query_params.get("leak"))


@serve.deployment(max_ongoing_requests=16, logging_config={"enable_access_log": False})
class Batched:
    @serve.batch(max_batch_size=4, batch_wait_timeout_s=0.1)
    async def __call__(self, requests):
        from frameworks import keep

        return [keep(request.query_params.get("leak")) for request in requests]


@serve.deployment(user_config={}, logging_config={"enable_access_log": False})
class Seen:
    def reconfigure(self, config):
        from hooks import note

        note("reconfigure", deployment=self)

    async def __call__(self, request):
        from hooks import SEEN, note

        context = serve.get_replica_context()
        note("call", request=request, call=self.__call__, is_servable=context.servable_object is self)
        return SEEN


options = {"include_dashboard": False, "object_store_memory": 100 << 20, "_node_ip_address": "127.0.0.1"}
ray.init(num_cpus=4, _temp_dir=sys.argv[2], **options)
serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])})
serve.run(Seen.bind(), name="seen", route_prefix="/seen")
serve.run(Batched.bind(), name="batched", route_prefix="/batched")
serve.run(Single.bind(), name="single", route_prefix="/single")
time.sleep(600)

"""The tenant: its runtimes, checkpoints and secrets, and the routes that the SDK calls."""

import asyncio
import subprocess
import threading
import uuid
from functools import partial
from urllib.parse import urlsplit

from aiohttp import web

from fhbuild.store.files import remove_tree
from tests.runtimes.runta_standin import proxy, replies, stream
from tests.runtimes.runta_standin.faults import Faults
from tests.runtimes.runta_standin.guest import PATH, Guest, copy_disk, link_runtas_runc, make_image

TOKEN = "standin-token"
QUOTA = (32, 65536)


class StandIn:
    def __init__(self, folder):
        self.folder, self.image = folder, folder / "image"
        self.faults = Faults()
        self.runtimes, self.checkpoints, self.secrets = {}, {}, {}
        self.lent = {}
        """Folders of the host that every runtime sees read-only, by their path inside."""
        self.shares_network = False
        """Runtimes use this machine's network, to install packages. No proxy then applies their policy."""
        self.created = []
        """Every runtime made through the API, as it last stood."""
        self.peak = (0, 0)
        """The most vCPUs and MiB in use just after an allocation."""
        self.on_request = lambda request: None
        self.on_command = lambda name, command: None
        """Called once a command and its input have been received."""
        self.on_removal = lambda name, disk: None
        """Called while the runtime's disk is still there."""
        self._guests, self._proxies, self._idempotent = {}, {}, {}
        self._ports, self._tasks = set(), set()
        make_image(self.image)

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = self._call(self._start())
        self.env = {"RUNTA_ENDPOINT": self.url, "RUNTA_TOKEN": TOKEN, "XDG_CACHE_HOME": str(self.folder / "cache")}
        self.overrides = [
            *("runtime=runta", "runtime.runner=builtin", "runtime.warmup=null"),
            *("runtime.poll_seconds=0.1", "runtime.retry_delay_seconds=0.1"),
        ]
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        remove_tree(self.folder)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    # What a test does.

    def route(self, url):
        """Let runtimes created from now on reach a loopback server, through the egress proxy."""
        self._ports.add(urlsplit(url).port)

    def live(self):
        """The names of the runtimes that were made through the API and are still there."""
        return sorted(runtime["display_name"] for runtime in self.created if runtime["id"] in self.runtimes)

    def add_others(self, name, vcpus=1, memory_mib=1024):
        """A runtime that somebody else made. Delete it from `runtimes` to free its share."""
        runtime = replies.runtime(name, replies.resources(vcpus, memory_mib), status="running")
        self.runtimes[runtime["id"]] = runtime
        return runtime

    def store_secret(self, name, value):
        self.secrets.setdefault(name, {"id": str(uuid.uuid4()), "display_name": name})["value"] = value

    def disk(self, name):
        return self.folder / self._named(self.runtimes, name)["id"]

    def shell(self, name, script):
        command = self._guests[self._named(self.runtimes, name)["id"]].command("sh", "-c", script)
        return subprocess.run(command, capture_output=True, text=True, env={"PATH": PATH, "HOME": "/root"})

    def crash(self, name):
        """Its processes die and its disk stays."""
        runtime = self._named(self.runtimes, name)
        runtime["status"] = "crashed"
        self._call(self._power_off(runtime["id"]))

    def destroy(self, name):
        self._call(self._remove(self._named(self.runtimes, name)))

    # The service.

    async def _start(self):
        app = web.Application(middlewares=[self._admit])
        runtime = "/v2/runtimes/{id}"
        app.add_routes(
            [
                web.post("/v2/runtimes", self._create),
                web.get("/v2/{kind:runtimes|checkpoints}", self._list),
                web.get("/v2/{kind:runtimes|checkpoints}/{id}", self._get),
                web.patch(runtime, self._patch),
                web.delete(runtime, self._delete),
                web.post(runtime + "/{action:start|resume}", self._wake),
                web.get(runtime + "/exec/stream", self._execute),
                web.post(runtime + "/checkpoints", self._create_checkpoint),
                web.delete("/v2/checkpoints/{id}", self._delete_checkpoint),
                web.get("/v2/secrets", self._list_secrets),
                web.put("/v2/secrets/{id}", self._set_secret),
            ]
        )
        self._runner = web.AppRunner(app, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        self.faults.is_down = True
        await asyncio.gather(*self._tasks)
        for runtime_id in list(self._guests):
            await self._power_off(runtime_id)
        await self._runner.cleanup()

    @web.middleware
    async def _admit(self, request, handler):
        self.on_request(request)
        if self.faults.is_down:
            raise replies.error(web.HTTPServiceUnavailable, "unavailable", "the service is down")
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            raise replies.error(web.HTTPUnauthorized, "unauthenticated", "invalid token")
        return await handler(request)

    def _later(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        return task

    def _named(self, objects, name):
        for found in list(objects.values()):
            if name in (found["id"], found["display_name"]):
                return found
        raise replies.error(web.HTTPNotFound, "not_found", f"'{name}' not found")

    def _addressed(self, request, *, status=None):
        runtime = self._named(self.runtimes, request.match_info["id"])
        revision = int(request.query.get("expected_revision", runtime["revision"]))
        if revision != runtime["revision"]:
            raise replies.error(web.HTTPConflict, "failed_precondition", f"runtime revision conflict: {revision}")
        if status and runtime["status"] != status:
            raise replies.error(web.HTTPServiceUnavailable, "unavailable", f"runtime is {runtime['status']}")
        return runtime

    async def _list(self, request):
        return replies.page(list(getattr(self, request.match_info["kind"]).values()), request, self.faults.page_size)

    async def _get(self, request):
        return replies.data(self._named(getattr(self, request.match_info["kind"]), request.match_info["id"]))

    def _reserve(self, resources):
        held = [resources, *(runtime["resources"] for runtime in list(self.runtimes.values()))]
        used = [sum(each["requests"][key] for each in held) for key in ("vcpus", "memory_mib")]
        if self.faults.take("refuses_quota") or used[0] > QUOTA[0] or used[1] > QUOTA[1]:
            raise replies.error(web.HTTPTooManyRequests, "RESOURCE_EXHAUSTED", "tenant quota exceeded")
        self.peak = tuple(map(max, self.peak, used, strict=True))

    async def _create(self, request):
        body, key = await request.json(), request.headers["Idempotency-Key"]
        if key in self._idempotent:
            return replies.data(self._idempotent[key], 201)
        if body["name"] in self.live() and not self.faults.allows_twins:
            raise replies.error(web.HTTPConflict, "already_exists", "a runtime has this name")
        if source := body.get("checkpoint_id"):
            checkpoint = self._named(self.checkpoints, source)
            if checkpoint["state"] != "ready" or "resources" in body:
                raise replies.error(web.HTTPUnprocessableEntity, "invalid_argument", "cannot restore it like this")
        resources = checkpoint["resources"] if source else replies.resources(**body["resources"]["requests"])
        self._reserve(resources)
        runtime = replies.runtime(body["name"], resources, egress_policy=body["egress_policy"])
        self.runtimes[runtime["id"]] = runtime
        self.created.append(runtime)
        runtime["booting"] = True
        self._later(self._first_boot(runtime, self.folder / (source or "image"), is_restore=bool(source)))
        if self.faults.take("create_times_out"):
            raise web.HTTPGatewayTimeout(text="upstream request timeout")
        self._idempotent[key] = runtime
        return replies.data(runtime, 201)

    async def _first_boot(self, runtime, source, *, is_restore):
        await asyncio.to_thread(copy_disk, source, self.folder / runtime["id"])
        link_runtas_runc(self.folder / runtime["id"])  # By one live run's report, a restore brings it back.
        await asyncio.sleep(self.faults.ready_after_seconds)
        if is_restore and self.faults.take("broken_restore"):
            runtime["status"] = "error"
        else:
            await self._boot(runtime)
        del runtime["booting"]

    async def _boot(self, runtime):
        guest = await asyncio.to_thread(
            Guest, self.folder / runtime["id"], self.lent, sorted(self._ports), self.shares_network
        )
        self._guests[runtime["id"]] = guest
        self._proxies[runtime["id"]] = await proxy.serve(guest.listeners, runtime, self.secrets)
        if (guest.disk / "own/services").exists():  # A test's own image may have some.
            command = guest.command("/own/services")
            await asyncio.to_thread(subprocess.run, command, check=True, env={"PATH": PATH, "HOME": "/root"})
        if runtime["status"] != "deleting":
            runtime.update(status="running", revision=runtime["revision"] + 1)

    async def _wake(self, request):
        runtime = self._addressed(request)
        if runtime["status"] not in ("crashed", "shutdown", "paused", "suspended"):
            raise replies.error(web.HTTPConflict, "failed_precondition", f"runtime is {runtime['status']}")
        if runtime["id"] not in self._guests:
            await self._boot(runtime)
        runtime["status"] = "running"
        return replies.data(runtime)

    async def _power_off(self, runtime_id):
        if guest := self._guests.pop(runtime_id, None):
            await asyncio.to_thread(guest.power_off)
            await self._proxies.pop(runtime_id).cleanup()

    async def _patch(self, request):
        body, runtime = await request.json(), self._addressed(request)
        for key in body.keys() - set(self.faults.ignores):
            runtime[key] = body[key]
        runtime["revision"] += 1
        return replies.data(runtime)

    async def _delete(self, request):
        runtime = self._addressed(request)
        if runtime["status"] != "deleting":
            self.on_removal(runtime["display_name"], self.folder / runtime["id"])
            await asyncio.shield(self._later(self._remove(runtime)))
        return web.Response(status=204)

    async def _remove(self, runtime):
        runtime["status"] = "deleting"
        while "booting" in runtime:
            await asyncio.sleep(0.05)
        await self._power_off(runtime["id"])
        del self.runtimes[runtime["id"]]
        await asyncio.to_thread(remove_tree, self.folder / runtime["id"])

    async def _execute(self, request):
        runtime = self._addressed(request, status="running")
        configured = {configuration["secret_id"] for configuration in runtime["secret_configuration"]}
        variables = {
            name: secret["value"] if self.faults.exposes_secrets else "runta-secret-stub"
            for name, secret in self.secrets.items()
            if secret["id"] in configured
        }
        on_command = partial(self.on_command, runtime["display_name"])
        return await stream.execute(request, self._guests[runtime["id"]], variables, self.faults, on_command)

    async def _create_checkpoint(self, request):
        body, runtime = await request.json(), self._addressed(request, status="running")
        checkpoint = replies.checkpoint(body["name"], runtime["resources"])
        self.checkpoints[checkpoint["id"]] = checkpoint
        self._later(self._freeze(runtime, checkpoint))
        return replies.data(checkpoint)

    async def _freeze(self, runtime, checkpoint):
        await asyncio.sleep(self.faults.checkpoint_after_seconds)
        if self.faults.take("failed_checkpoint"):
            checkpoint.update(state="failed", safe_error_code="snapshot_failed")
        else:
            await asyncio.to_thread(copy_disk, self.folder / runtime["id"], self.folder / checkpoint["id"])
            checkpoint["state"] = "ready"

    async def _delete_checkpoint(self, request):
        checkpoint = self.checkpoints.pop(self._named(self.checkpoints, request.match_info["id"])["id"])
        await asyncio.to_thread(remove_tree, self.folder / checkpoint["id"])
        return replies.data({})

    async def _list_secrets(self, request):
        return replies.data([replies.secret(secret) for secret in self.secrets.values()])

    async def _set_secret(self, request):
        self.store_secret(request.match_info["id"], (await request.json())["value"])
        return replies.data(replies.secret(self.secrets[request.match_info["id"]]))

"""Runta's egress proxy: it sits in the path of a runtime's requests, applies the policy and adds the secrets."""

from fnmatch import fnmatch

import aiohttp
from aiohttp import web

HOP_BY_HOP = {"connection", "content-length", "transfer-encoding", "keep-alive"}


def _admits(policy, host):
    if policy["mode"] == "allowlist":
        return any(fnmatch(host, pattern) for pattern in policy["allowed_hosts"])
    return not any(fnmatch(host, pattern) for pattern in policy["denied_hosts"])


def _end_to_end(headers):
    return {name.lower(): value for name, value in headers.items() if name.lower() not in HOP_BY_HOP}


def _injected(runtime, secrets, host):
    values = {secret["id"]: secret["value"] for secret in secrets.values()}
    return {
        rule["name"].lower(): rule["value_template"].replace("${secret}", values[configuration["secret_id"]])
        for configuration in runtime["secret_configuration"]
        for rule in configuration.get("egress_rules", [])
        if rule["action"] == "header" and fnmatch(host, rule["host_pattern"])
    }


async def serve(listeners, runtime, secrets):
    """Relay what arrives at `listeners` to the same port outside. The result's `cleanup` stops it."""

    async def relay(request):
        host, port = request.url.host, request.transport.get_extra_info("sockname")[1]
        if not _admits(runtime["egress_policy"], host):
            return web.Response(status=403, text=f"egress to {host} is not allowed")
        headers = _end_to_end(request.headers) | _injected(runtime, secrets, host)
        url, body = f"http://127.0.0.1:{port}{request.raw_path}", await request.content.read()
        try:
            async with (
                aiohttp.ClientSession(auto_decompress=False) as session,
                session.request(request.method, url, headers=headers, data=body, allow_redirects=False) as answer,
            ):
                response = web.StreamResponse(status=answer.status, headers=_end_to_end(answer.headers))
                response.content_length = answer.content_length
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
                return response
        except aiohttp.ClientError:
            request.transport and request.transport.abort()
            return web.Response(status=502)

    runner = web.ServerRunner(web.Server(relay), shutdown_timeout=0.1)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener).start()
    return runner

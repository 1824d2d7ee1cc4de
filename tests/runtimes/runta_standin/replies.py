"""The service's objects, with every key that the SDK's models require."""

import json
import uuid

from aiohttp import web

CREATED_AT = "2027-01-01T00:00:00Z"
OPEN_EGRESS = {"mode": "denylist", "denied_hosts": []}


def resources(vcpus=1, memory_mib=1024, disk_gib=16):
    return {
        "requests": {"vcpus": vcpus, "memory_mib": memory_mib, "disk_gib": disk_gib},
        "limits": {"memory_mib": memory_mib},
        "current": {"memory_mib": memory_mib, "observed_disk_gib": disk_gib},
    }


def runtime(name, resources, **others):
    savings = ("json_array_enabled", "log_enabled", "search_results_enabled", "git_diff_enabled")
    return {
        "id": str(uuid.uuid4()),
        "display_name": name,
        "resources": resources,
        "status": "creating",
        "desired_status": "running",
        "revision": 1,
        "egress_policy": OPEN_EGRESS,
        "secret_configuration": [],
        "idle_policy": {"mode": "suspend_only", "suspend_after_secs": 300},
        "llm_token_saving_policy": dict.fromkeys(savings, False),
        "llm_tool_io_capture_enabled": False,
        "llm_session_content_capture_enabled": False,
        "created_at": CREATED_AT,
        "updated_at": CREATED_AT,
        "ingress_specs": [],
        "image_id": "clean",
        "degraded": False,
        "ssh_enabled": False,
        "vnc_enabled": False,
        "vnc_ready": False,
        "vnc_connection": {"hostname": "localhost", "port": 1, "username": "runta", "security_type": "X509Plain"},
        "owner_user_id": "user",
        "can_manage": True,
        **others,
    }


def checkpoint(name, resources):
    identity = {"id": str(uuid.uuid4()), "display_name": name, "created_at": CREATED_AT}
    return {**identity, "resources": resources, "state": "creating", "kind": "full"}


def secret(stored):
    return {"id": stored["id"], "display_name": stored["display_name"], "cache_ttl_secs": 0}


def data(value, status=200):
    return web.json_response({"data": value}, status=status)


def page(items, request, size):
    start = int(request.query.get("after", 0))
    end = start + min(size, int(request.query["limit"]))
    pagination = {"has_more": end < len(items), "next_cursor": str(end) if end < len(items) else None}
    return web.json_response({"data": items[start:end], "pagination": pagination})


def error(kind, code, message):
    body = {"error": {"code": code, "message": message}, "request_id": str(uuid.uuid4())}
    return kind(text=json.dumps(body), content_type="application/json")

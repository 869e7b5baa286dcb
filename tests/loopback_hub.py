"""A loopback server that implements the Hub's routes for model repositories, LFS included."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_loopback"


def compute_digest(content, algorithm="sha1"):
    return hashlib.new(algorithm, content).hexdigest()


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.create_requests, self.lfs_objects, self.commits = {}, {}, {}, {}
        self.commit_failure = None  # an HTTP status to return for a commit, or "disconnect"

    def is_private(self, repo):
        return self.create_requests[repo].get("visibility") == "private"

    def get_head_commit(self, repo):
        sha = compute_digest(
            repr((repo, sorted((name, compute_digest(content)) for name, content in self.repos[repo].items()))).encode()
        )
        self.commits[sha] = dict(self.repos[repo])
        return sha


class RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    def read_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_PUT(self):
        self.server.lfs_objects[self.path.rpartition("/")[2]] = self.read_body()
        self.send_reply({})

    def do_POST(self):
        hub, path, body = self.server, urlsplit(self.path).path, self.read_body()
        if path == "/api/validate-yaml":
            return self.send_reply({})
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.send_reply({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request.get('organization') or 'me'}/{request['name']}"
            hub.repos.setdefault(repo, {})
            hub.create_requests.setdefault(repo, request)
            return self.send_reply({"url": f"{hub.url}/{repo}"})
        if "/preupload/" in path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = ["lfs" if name.endswith((".safetensors", ".kehrl")) else "regular" for name in names]
            return self.send_reply(
                {
                    "files": [
                        {"path": n, "uploadMode": m, "shouldIgnore": False} for n, m in zip(names, modes, strict=True)
                    ]
                }
            )
        if path.endswith("/objects/batch"):
            objects = [
                o | {"actions": {"upload": {"href": f"{hub.url}/lfs/{o['oid']}"}}} for o in json.loads(body)["objects"]
            ]
            return self.send_reply({"objects": objects})
        if hub.commit_failure == "disconnect":
            return self.connection.close()
        if hub.commit_failure:
            return self.send_reply({"error": "Refused"}, hub.commit_failure)
        repo = re.fullmatch("/api/models/(.*)/commit/.*", path)[1]
        for entry in map(json.loads, body.splitlines()):
            if entry["key"] == "deletedFile":
                del hub.repos[repo][entry["value"]["path"]]
            elif (file := entry["value"]).get("path"):
                hub.repos[repo][file["path"]] = (
                    hub.lfs_objects[file["oid"]] if "oid" in file else base64.b64decode(file["content"])
                )
        return self.send_reply(
            {
                "commitOid": hub.get_head_commit(repo),
                "commitUrl": f"{hub.url}/{repo}/commit/{hub.get_head_commit(repo)}",
            }
        )

    def do_GET(self):
        hub = self.server
        route = re.fullmatch(
            r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/?([^/]*)/?(.*))?", unquote(urlsplit(self.path).path)
        )
        repo, action, revision, name = route.groups() if route else [None] * 4
        if repo not in hub.repos:
            return self.send_reply({}, 404, X_Error_Code="RepoNotFound")
        if hub.is_private(repo) and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.send_reply({}, 401, X_Error_Code="RepoNotFound")
        sha = revision if revision in hub.commits else hub.get_head_commit(repo)
        files = hub.commits[sha]
        if action == "tree" and not name:
            return self.send_reply(
                [{"type": "file", "path": n, "size": len(c), "oid": compute_digest(c)} for n, c in files.items()]
            )
        if action not in ("resolve", "tree"):
            siblings = [
                {
                    "rfilename": name,
                    "lfs": {"size": len(content), "sha256": compute_digest(content, "sha256"), "pointerSize": 0},
                }
                for name, content in files.items()
            ]
            return self.send_reply(
                {"id": repo, "sha": sha, "private": hub.is_private(repo), "tags": [], "siblings": siblings}
            )
        if name not in files:
            return self.send_reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=sha)
        return self.send_reply(files[name], ETag=f'"{compute_digest(files[name])}"', X_Repo_Commit=sha)

    do_HEAD = do_GET

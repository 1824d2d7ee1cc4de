"""A stand-in for the internet, inside a Docker engine's network namespace, from which no route leads out.

files.test serves a file, a Python index and a git repository over HTTP and TLS, and greets on port 7000.
apt.test serves one package. No other name resolves.
"""

import socket
import socketserver
import ssl
import subprocess
import threading
import zipfile
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

ADDRESS = "203.0.113.10"
NAMES = ("files.test", "apt.test")
_PUBLISH = r"""
openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=ca -addext keyUsage=keyCertSign
openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.pem -subj /CN=files.test \
  -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:files.test -addext basicConstraints=CA:false

mkdir -p work www/simple/greeting deb/DEBIAN deb/usr/bin
printf hello | tee www/hello >work/hello
git -C work init -q
git -C work add .
git -C work -c user.name=test -c user.email=test@example.com commit -qm Greet
git clone -q --bare work www/repo.git
git -C www/repo.git update-server-info

printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: greets\n' >deb/DEBIAN/control
printf '#!/bin/sh\necho hello\n' >deb/usr/bin/greet
printf '#!/bin/sh\ninstall -d -o www-data -g adm /var/lib/greeter\n' >deb/DEBIAN/postinst
chmod -R 755 deb
dpkg-deb --root-owner-group --build deb www/greeter.deb
cd www
{ cat ../deb/DEBIAN/control; echo "Filename: ./greeter.deb"; stat -c "Size: %s" greeter.deb; } >Packages
echo "SHA256: $(sha256sum greeter.deb | cut -c-64)" >>Packages
"""
_WHEEL = {
    "greeting.py": "",
    "greeting-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
    "greeting-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "greeting-1.dist-info/RECORD": "",
}


class _Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, server = self.request
        question = query[12 : query.index(0, 12) + 5]
        is_known = any(question[:-5].lower() == _encoded(name) for name in NAMES)
        has_answer = is_known and question[-4:-2] == b"\0\1"
        header = query[:2] + bytes([0x81, 0x80 if is_known else 0x83, 0, 1, 0, has_answer, 0, 0, 0, 0])
        answer = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + socket.inet_aton(ADDRESS) if has_answer else b""
        server.sendto(header + question + answer, self.client_address)


def _encoded(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))


class _Greeter(socketserver.BaseRequestHandler):
    """It speaks first, as SSH and mail servers do."""

    def handle(self):
        self.request.sendall(b"hello\n")


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *words):
        pass


def _publish(folder):
    subprocess.run(["bash", "-ec", _PUBLISH], cwd=folder, check=True, capture_output=True)
    with zipfile.ZipFile(folder / "www/simple/greeting/greeting-1-py3-none-any.whl", "w") as wheel:
        for name, text in _WHEEL.items():
            wheel.writestr(name, text)
    (folder / "resolv.conf").write_text(f"nameserver {ADDRESS}\n")


def _listen(folder):
    subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    files = partial(_Files, directory=folder / "www")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    secure = ThreadingHTTPServer((ADDRESS, 443), files)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    plain = ThreadingHTTPServer((ADDRESS, 80), files)
    return (
        secure,
        plain,
        socketserver.TCPServer((ADDRESS, 7000), _Greeter),
        socketserver.UDPServer((ADDRESS, 53), _Resolver),
    )


@contextmanager
def serving(engine, folder):
    """Leaves `ca.pem` and `resolv.conf` in `folder`. The engine's containers and builds use the latter."""
    _publish(folder)
    with engine.inside():
        servers = _listen(folder)
    daemon = (engine.home / "dockerd.pid").read_text()
    resolves_here = ["mount", "--bind", folder / "resolv.conf", "/etc/resolv.conf"]
    subprocess.run(["nsenter", "--mount", "--target", daemon, *resolves_here], check=True)
    with ExitStack() as stack:
        for server in servers:
            threading.Thread(target=stack.enter_context(server).serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
        yield

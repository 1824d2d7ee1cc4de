#!/bin/bash
check no-proxy '[ -z "$(env | cut -d= -f1 | grep -i _proxy)" ]'
check variables '[ "$FROM_IMAGE $FROM_TASK $FROM_VERIFIER $HOME $PWD" = "image task  /root /work" ]'
check given-files 'test -s given.txt; test ! -e /tests/test.sh'

check resolves 'getent hosts files.test; ! getent hosts nowhere.test'
check curl '[ "$(curl -fsS http://files.test/hello https://files.test/hello)" = hellohello ]'
check pip 'pip install --break-system-packages --index-url https://files.test/simple greeting'
check uv 'uv pip install --target /tmp/uv --index-url https://files.test/simple greeting; test -e /tmp/uv/greeting.py'
check git 'git clone https://files.test/repo.git /tmp/clone; test -e /tmp/clone/hello'
check node "[ \$(node -e 'fetch(\"https://files.test/hello\").then(got => got.text()).then(console.log)') = hello ]"
check socket 'exec 3<>/dev/tcp/files.test/7000; read -r greeting <&3; [ "$greeting" = hello ]'
check apt 'apt-get update; apt-get install -y greeter; [ "$(greet)" = hello ]'

check chown 'useradd -m -u 4321 dev; touch owned; chown dev:nogroup owned; [ "$(stat -c %u:%g owned)" = 4321:65534 ]'
check su '[ "$(su dev -c "id -u")" = 4321 ]; ! su dev -c "touch /etc/passwd"'
check setuid 'install -m 4755 /usr/bin/id /usr/local/bin/root-id; [ "$(su dev -c "root-id -u")" = 0 ]'
check image-owners '[ "$(stat -c %U:%G:%a /etc/shadow /tmp | xargs)" = "root:shadow:640 root:root:1777" ]'
check changes-image 'rm /usr/bin/tac; mv /usr/share/perl5 /usr/share/moved; rm -r /usr/share/common-licenses; ln /etc/passwd /etc/linked'
check devices 'echo >/dev/shm/file; echo >/dev/stderr; python3 -c "import os; os.openpty()"'
check no-mount '! mount -t tmpfs none /mnt'

echo '127.0.0.1 mine.internal' >>/etc/hosts
printf served >page
python3 -m http.server 80 >/dev/null 2>&1 &
echo $! >/tmp/server.pid
check own-addresses 'until curl -s localhost; do sleep 0.1; done
  for host in 0.0.0.0 127.0.0.2 mine.internal "$(hostname)" $(hostname -i); do curl -fsS "http://$host/page"; done'
check closed-port 'curl -sS localhost:8123 || [ $? = 7 ]'

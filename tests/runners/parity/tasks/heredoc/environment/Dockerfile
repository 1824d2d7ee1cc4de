# syntax=docker/dockerfile:1
FROM local/clients:1
COPY --chmod=755 <<EOF /usr/local/bin/written
#!/bin/sh
echo written
EOF
RUN --mount=type=cache,target=/cache <<EOF
touch /cache/only-then
written >/ran
EOF

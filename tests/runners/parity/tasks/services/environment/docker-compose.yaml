services:
  main:
    depends_on: [db, cache]
    extra_hosts: ["listed.internal:127.0.0.1"]
  db:
    image: local/clients:1
    command: [bash, -c, "printf db >name; exec python3 -m http.server 8000"]
    stop_grace_period: 0s
    networks: {default: {aliases: [store]}}
  cache:
    image: local/clients:1
    command: [bash, -c, "printf cache >name; exec python3 -m http.server 8000"]
    stop_grace_period: 0s

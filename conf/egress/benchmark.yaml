# FrontierHarness's policy for third-party runs. Registries are looked up from each client's own settings.
mode: allowlist
registries: [pip, npm, apt]
hosts:
  - astral.sh
  - "*.astral.sh"
  - github.com
  - "*.github.com"
  - "*.githubusercontent.com"
  - "*.supabase.co"
  - "*.ubuntu.com"
  - "*.pytorch.org"
  - "*.ecr.aws"
  - "*.cloudfront.net"

# Three starter tasks. The rehearsal scripts of the last two call http_request.
defaults:
  - starter
  - _self_
ids:
  - starter/fix-median
  - starter/query-inventory
  - starter/close-ticket

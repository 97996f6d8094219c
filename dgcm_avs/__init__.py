"""The `dgcm-avs` command. It lives outside `modeling_dgcm` so that `--help` needs no torch."""

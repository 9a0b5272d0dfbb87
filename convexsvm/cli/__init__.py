"""The command-line interface.

`arguments` parses the options. `runner` passes them to `solve_command` or `audit_command`, which
build a `Report`, and writes that with `terminal_output`, `json_output` or `html_output`.
`arguments`, `runner` and `console` import only the standard library, so that `--help` is fast.
"""

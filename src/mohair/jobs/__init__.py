"""Jobs of many roles and instances, on any YARN. They know a cluster only through `client`.

What is wanted:  `spec` is the job. `spec_files` and `skein` read one from a file.
Sending it:      `prepare` makes its programs, with `sources`, `images`, `environments` and `env_archive`, and
                 `resolve` fits it to a cluster. `shipping` stages its files.
                 `submit` gives it to the manager, or goes through `with_master`.
Reaching it:     `client` calls its host, and `handle` is the public interface. `output` follows what its instances
                 write, and the `results` modules fetch what they leave. `kv` is its store, and `kv_command`
                 is `mohair kv`.
Getting in:      `tunnels` lead into an instance, for `getting_in` (with `own_terminal`) and `forwarding`. A
                 `tunnel_host` passes their calls on. A master's runners fetch them, with `runner_calls`.
Afterwards:      `definitions` keeps what `rerun` submits again. `instances` reads an `instance_table` of each role.
Its master:      `master` hosts the controller where the manager cannot, in the process that `managed` sets up. Its
                 parts are the `master_` modules. `checkpoint` is what it saves, and `keys` are what its callers prove.
Its containers:  `script` runs one instance, as `shell_text`. Where it can it starts `container_runner` instead, which
                 gets batches through `runner_link`. `runner_start` has their messages.

A master and a runner are shipped as the `bundle`, and have only the standard library, protobuf in plain Python, and
`plain_msgspec`.
"""

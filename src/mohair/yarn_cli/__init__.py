"""The `yarn` that `mohair env` offers where Hadoop's is missing: the same flags, output and exit codes, with no JVM.

`main` picks the command and connects. `flags` parses as Hadoop does, and `java` prints values as Java does. The
commands are in `applications`, `containers` (with attempts), `nodes`, `queues`, `classpath` and `logs`, which reads
`log_files`. They print Hadoop's own messages from the wire, which have fields that the client's reports leave out.
"""

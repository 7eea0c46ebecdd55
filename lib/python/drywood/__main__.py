"""Starts the `drywood` command, which is a native program."""

import os
import signal
import ssl
import subprocess
import sys

from ._native import Error, command


def main() -> None:
    try:
        arguments = [command(), *sys.argv[1:]]
    except Error as error:
        sys.exit(f"drywood: {error}")
    if sys.platform == "win32":
        # There, exec would return to the shell at once. The child gets Ctrl-C as well.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(arguments))
    # A wheel's own libcurl looks for certificates where the system that built it has them.
    if certificates := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("SSL_CERT_FILE", certificates)
    os.execv(arguments[0], arguments)


if __name__ == "__main__":
    main()

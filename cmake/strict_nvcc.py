"""Runs a compiler command, and fails it if ptxas reports a performance loss.

ptxas prints these notices (serialized wgmma, an ignored setmaxnreg) as information, so its own
-Werror lets them through.
"""

import subprocess
import sys

NOTICE = "Potential Performance Loss"


def main(command: list[str]) -> int:
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(run.stdout, end="")
    if NOTICE in run.stdout:
        print(f"error: ptxas reported a '{NOTICE}', which this build does not accept")
        return 1
    return run.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""What common/python/pretrained.cc starts. It reads one JSON request, and writes one reply."""

import json
import os
import sys
from pathlib import Path

from . import JobError


def main(command: str, request: Path, reply: Path) -> None:
    # Processes tokenize, each on one core.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from . import prepare, save

    commands = {"prepare": prepare.job, "encode": prepare.new_rows, "save": save.folder}
    reply.write_text(json.dumps(commands[command](json.loads(request.read_text()))))


if __name__ == "__main__":
    try:
        main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    except (JobError, OSError) as error:
        Path(sys.argv[3]).write_text(json.dumps({"error": str(error)}))
    except KeyboardInterrupt:
        sys.exit(130)

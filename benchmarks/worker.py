"""The other end of `processes.isolated`: replace a pickled call by its pickled rows."""

import pickle
import sys
from pathlib import Path

if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(pickle.dumps(list(pickle.loads(path.read_bytes())())))

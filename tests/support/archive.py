"""An exported build, taken apart and put together again."""

import io
import json
import tarfile

import zstandard


class Archive:
    def __init__(self, path):
        self.path = path
        with zstandard.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            self.members = [(info, tar.extractfile(info).read() if info.isfile() else b"") for info in tar]
        self.contents = json.loads(self.members[0][1])
        self.folder = self.contents["manifest"]["id"]

    def add(self, name, data=b"", **fields):
        info = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(info, field, value)
        self.members.append((info, data))

    def save(self):
        self.members[0] = (self.members[0][0], json.dumps(self.contents).encode())
        with zstandard.open(self.path, "wb") as stream, tarfile.open(fileobj=stream, mode="w|") as tar:
            for info, data in self.members:
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
        return self.path

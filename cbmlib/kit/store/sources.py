"""The content hash by which a user's regime enters a run's key."""

from pathlib import Path

from cbmlib.kit import regimes
from cbmlib.kit.support.files import digest_of, file_digest


def source_digest(path: Path) -> str:
    """Hash a regime file together with the user's own modules that it imports."""
    digests = sorted(file_digest(source) for source in getattr(regimes, "source_files", lambda p: [p])(path))
    return digests[0][:20] if len(digests) == 1 else digest_of(digests)

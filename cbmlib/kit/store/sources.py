"""The content hash by which a user's regime enters a run's key."""

from pathlib import Path

from cbmlib.kit.regimes import load_regime_file, source_files
from cbmlib.kit.support.files import digest_of, file_digest


def source_digest(path: Path) -> str:
    """Hash a regime file together with the user's own modules that it imports."""
    load_regime_file(path)
    digests = sorted(file_digest(source) for source in source_files(path))
    return digests[0][:20] if len(digests) == 1 else digest_of(digests)

"""CBM inside other trainers. Each module needs the extra of its name."""

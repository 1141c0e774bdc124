"""Writing small inputs, and preparing them as a run would."""

from cbmlib.kit.data.catalog import own_data, prepare
from cbmlib.kit.support.settings import Recipe, Resources


def prepared(path, recipe=None, **resources):
    recipe = recipe or Recipe(side=16, volume_shape=(24, 24, 24))
    return prepare(own_data(path), recipe, Resources(**resources), path, path.parent / "cache")


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_csv(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path

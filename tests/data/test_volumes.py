from pathlib import Path

import nibabel
import numpy as np
import pytest

from cbmlib.kit.analysis.frames import runs_frame
from cbmlib.kit.data.catalog import own_data, prepare
from cbmlib.kit.data.inspection import VolumeForm
from cbmlib.kit.data.reading import read_sample
from cbmlib.kit.data.volumes import read_volume
from cbmlib.kit.reporting.captions import provenance
from cbmlib.kit.support.errors import UserError
from cbmlib.kit.support.settings import Recipe, Resources
from tests.data.inputs import prepared
from tests.helpers import run_here, study, table_of

SHAPE = (8, 10, 8)
SHIPPED = Path(nibabel.__file__).parent / "tests" / "data"
ROWS = [(f"scans/é{i}.nii.gz", ["CN", "AD"][i // 2 % 2], f"s{i // 2}") for i in range(20)]
CLEAN = "path,label,subject\n" + "".join(",".join(row) + "\n" for row in ROWS)


def voxels(seed):
    return np.random.default_rng(seed).random((6, 7, 5), dtype=np.float32)


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for seed, (name, _, _) in enumerate(ROWS):
        nibabel.save(nibabel.Nifti1Image(voxels(seed), np.eye(4)), tmp_path / name)
    return tmp_path


def load(folder, text, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    return prepared(folder / "list.csv", Recipe(volume_shape=SHAPE))


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig"),
        (lambda text: text.replace(",", "\t"), "utf-16"),
        (lambda text: text.replace("/", "\\"), "cp1252"),
        (
            lambda text: text.replace("path,label,subject", "Path,LABEL,Subject ID").replace(",", " , "),
            "utf-8",
        ),
        (lambda text: "Scans, March\n,,\n" + text.replace("\n", "\n\n,,\n"), "utf-8"),
        (lambda text: text.replace("CN", "0").replace("AD", "1.0"), "utf-8"),
    ],
)
def test_a_spreadsheets_csv_equals_the_clean_one(scans, change, encoding):
    assert load(scans, change(CLEAN), encoding).fingerprint == load(scans, CLEAN).fingerprint


def test_splits_go_by_subject_and_controls_are_the_negative_class(scans):
    dataset = load(scans, CLEAN)
    splits = [*dataset.splits_for(Recipe(evaluate_on="validation")), dataset.splits_for(Recipe())[1]]
    subjects = [{row // 2 for row in split.rows} for split in splits]
    assert [len(some) for some in subjects] == [6, 2, 2] and len(set.union(*subjects)) == 10
    assert dataset.classes == ["CN", "AD"]


def test_everything_wrong_is_named_by_row(scans):
    np.save(scans / "nan.npy", np.full((4, 4, 4), np.nan))
    np.save(scans / "big.npy", np.arange(9.0**3).reshape(9, 9, 9))
    np.save(scans / "object.npy", np.empty((2, 2, 2), dtype=object))
    (scans / ROWS[3][0]).write_bytes((scans / ROWS[3][0]).read_bytes()[:400])
    lines = [
        "path,label,subject,split",
        f"{ROWS[0][0]},CN,ann,train",
        f"{ROWS[1][0]},AD,Ann,test",
        "gone.nii,AD,b,train",
        f"{SHIPPED / 'example4d.nii.gz'},AD,c,train",
        "nan.npy,CN,d,train",
        f"{ROWS[2][0]},,e,train",
        "big.npy,CN,f,train",
        "object.npy,CN,g,train",
        f"{ROWS[3][0]},CN,h,train",
        f"{ROWS[4][0]},CN,i,tset",
    ]
    with pytest.raises(UserError) as error:
        load(scans, "\n".join(lines))
    for words in (
        r"'ann' is in train \(row 2, .*\) and test \(row 3, ",
        "row 4.*no such file",
        "row 5.*4-D",
        "row 6.*NaN",
        "row 7: its label is empty",
        "row 8.*volume_fit=resize",
        "row 9.*array of numbers",
        "row 10.*not a whole NIfTI",
        "row 11: unknown split",
    ):
        error.match(words)


@pytest.mark.parametrize("fit", ["pad", "resize"])
def test_orientation_and_format_do_not_matter(tmp_path, fit):
    ras = voxels(0)
    stored = {
        "ras.nii": (ras, np.eye(4)),
        "las.nii": (ras[::-1], np.diag([-1.0, 1, 1, 1])),
        "ars.nii": (ras.transpose(1, 0, 2), np.eye(4)[[1, 0, 2, 3]]),
        "one_frame.nii": (ras[..., None], np.eye(4)),
    }
    np.save(tmp_path / "plain.npy", ras)
    for name, (array, affine) in stored.items():
        nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / name)
        np.testing.assert_array_equal(
            read_volume(tmp_path / name, VolumeForm(SHAPE, fit)),
            read_volume(tmp_path / "plain.npy", VolumeForm(SHAPE, fit)),
        )


def test_a_header_without_orientation_is_not_mirrored_and_is_told(tmp_path):
    nibabel.save(nibabel.Nifti1Image(voxels(0), None), tmp_path / "bare.nii")
    torn = nibabel.Nifti1Image(voxels(0), np.eye(4))
    torn.header.set_qform(np.diag([-1.0, 1, 1, 1]), code=1)
    nibabel.save(torn, tmp_path / "torn.nii"), np.save(tmp_path / "plain.npy", voxels(0))
    reading, notes = {"kind": "volumes", "shape": SHAPE, "fit": "pad"}, []
    plain, bare, torn = (
        read_sample(tmp_path / n, reading, notes) for n in ("plain.npy", "bare.nii", "torn.nii")
    )
    assert np.array_equal(bare, plain) and np.array_equal(torn, plain)
    assert len(notes) == 2 and "no orientation" in notes[0] and "disagree on left and right" in notes[1]


def test_the_encoding_is_guessed_aloud_or_set(scans):
    for path in list(scans.glob("scans/*")):
        path.rename(path.with_name(path.name[1:]))
    guessed = load(scans, CLEAN.replace("é", "").replace("CN", "Норма").replace("AD", "Деменция"), "cp1251")
    assert guessed.classes == ["Деменция", "Норма"] and "guessed to be Windows-1251" in guessed.warnings[0]
    recipe, resources = Recipe(volume_shape=SHAPE), Resources(encoding="cp1252")
    told = prepare(own_data(scans / "list.csv"), recipe, resources, scans, scans / "cache")
    assert "Íîðìà" in told.classes and not told.warnings


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (("s0", "s1"), ("007", "7"), "row 4: subject '7' differs from '007'"),
        (("s0",), ("1.23457E+11",), "row 2: subject '1.23457E.11' has lost digits"),
        (("AD",), ("#NAME?",), "row 4: its label is missing"),
        (("s1\n",), ('"s1\n',), "row 4: a quote is left open"),
    ],
)
def test_what_a_spreadsheet_has_spoilt_is_named(scans, old, new, words):
    text = CLEAN
    for before, after in zip(old, new, strict=True):
        text = text.replace(before, after, 1)
    with pytest.raises(UserError, match=words):
        load(scans, text)


def test_a_real_scan_is_reoriented_and_z_scored():
    from scipy.stats import zscore

    scan = nibabel.load(SHIPPED / "anatomical.nii")
    assert nibabel.aff2axcodes(scan.affine) == ("L", "A", "S")
    volume = read_volume(SHIPPED / "anatomical.nii", VolumeForm((35, 41, 25)))
    np.testing.assert_allclose(volume[1:-1, ..., 0], zscore(scan.get_fdata()[::-1], axis=None), atol=1e-5)


@pytest.mark.slow
def test_pspd_runs_from_a_csv(scans):
    (scans / "list.csv").write_text(CLEAN)
    results = run_here(study(scans / "results", "pspd", data=scans / "list.csv", regimes="cbm+pspd"))
    table = table_of(results)
    assert table.numbers.model[0] == "resnet18_3d" and table.numbers.sensitivity_mean.notna().all()
    assert "Positive class: AD" in provenance(results, runs_frame(results))

"""The manual's samples run, and its table of FAISS's names is whole."""

import re

import pytest

import voisin.faiss

from .reference import ROOT, framework, needs_cuda, run_script


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


@pytest.mark.parametrize("page", ["python.md", "faiss.md"])
def test_the_samples_of_a_page_run_in_order(page):
    portable = [sample for sample in samples(page) if "cuda" not in sample]
    assert portable
    run_script("\n".join(portable))


def test_the_samples_of_scaling_run():
    framework("distributed")
    on_one_machine, on_a_cluster = samples("scaling.md")
    run_script(on_one_machine)
    run_script(on_a_cluster, silent=False)  # Dask logs as it closes.


@needs_cuda
def test_the_samples_that_need_a_gpu_run():
    framework("torch")
    run_script("\n".join(samples("python.md")))


def test_every_faiss_name_is_documented():
    page = (ROOT / "docs" / "faiss.md").read_text()
    assert [name for name in voisin.faiss.__all__ if not re.search(rf"\b{name}\b", page)] == []

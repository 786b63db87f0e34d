# A tag such as v0.1.0 makes a draft release with the source package and the wheels. A run by hand only builds them.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make sdist
      - name: The tag names this version
        if: github.ref_type == 'tag'
        run: test -f "dist/pydl_nn-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-source
          path: dist/*.tar.gz

  # Built from the source package, which has the type stubs, and which is thereby shown to be complete.
  wheels:
    needs: sdist
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 150
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist-source
      - run: pipx run cibuildwheel==4.4.0 --output-dir wheelhouse pydl_nn-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.runner }}
          path: wheelhouse/*.whl

  draft:
    if: github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --repo "$GITHUB_REPOSITORY" --title "$GITHUB_REF_NAME" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}

# The browser that opens the HTML reports in tests/peers.
name: derail-browser
channels:
  - conda-forge
  - nodefaults
dependencies:
  - firefox=157.0
  - geckodriver=0.37.1
  # Firefox loads these even with no display.
  - gtk3=3.24.*
  - alsa-lib=1.2.*

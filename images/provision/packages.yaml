pypi:
  provision/requirements.txt: {requirements: [py-rattler, uv]}

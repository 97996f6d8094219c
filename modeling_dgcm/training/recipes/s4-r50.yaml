extends: _paper

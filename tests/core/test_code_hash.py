"""Which edits to a source leave its code as it was."""

import pytest

from autotune.core.trial import hash_code


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("a = b+c; // x", "/* y\n */ a=b\n  + c ;", True),
        ('#line 3 "a"\n#define A 1 // x\nA', "  #  define A \\\n 1\n\nA", True),
        ("x = 1'000; // it's", "x = 1'000;", True),
        ("c = '\"'; // \"", "c = '\"';", True),
        ('s = "a // b";', 's = "a // c";', False),
        ('s = "a b";', 's = "a  b";', False),
        ('R"x(" /* a */)x"', 'R"x(" /* b */)x"', False),
        ("a + +b", "a++ b", False),
        ("unsigned a", "unsigneda", False),
        ("#define F(x) x", "#define F (x) x", False),
        ("#define A\nB", "#define A B", False),
        ("// a \\\nb", "// a\nb", False),
    ],
)
def test_only_comments_and_layout_are_left_out_of_the_code(one, other, same):
    assert (hash_code(one) == hash_code(other)) == same

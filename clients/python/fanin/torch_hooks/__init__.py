"""How calls behave while torch traces, compiles or transforms them."""

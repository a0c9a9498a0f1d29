python_tests(name="tests", sources=["tests/**/test_*.py"])

python_test_utils(name="support", sources=["tests/**/conftest.py"])

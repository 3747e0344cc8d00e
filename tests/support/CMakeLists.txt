weft_folder(support PUBLIC weft_io GTest::gtest)

weft_folder(support PUBLIC weft_core GTest::gtest)

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
weft_folder(support PUBLIC weft_text GTest::gtest PRIVATE Eigen3::Eigen)

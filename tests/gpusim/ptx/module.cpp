#include "interpreter.hpp"

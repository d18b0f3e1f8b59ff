#pragma once

#include "server/emit/evaluator.h"

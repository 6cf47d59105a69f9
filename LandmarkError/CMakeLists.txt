slicerMacroBuildScriptedModule(
  NAME LandmarkError
  SCRIPTS LandmarkError.py
  RESOURCES Resources/Icons/LandmarkError.png Resources/UI/LandmarkError.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT LandmarkError.py)
endif()

slicerMacroBuildScriptedModule(
  NAME RegSelect
  SCRIPTS RegSelect.py
  RESOURCES Resources/Icons/RegSelect.png Resources/UI/RegSelect.ui
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT RegSelect.py)
endif()

"""Off-screen slice and 3D views, drawn by Slicer's own displayable managers, and charts."""

import slicer
import vtk

from Testing.support.slicer_user import window_picture


class _View:
    def __init__(self, factory, managers, node, size):
        self.node = node
        self.renderer = vtk.vtkRenderer()
        self.window = vtk.vtkRenderWindow()
        self.window.SetOffScreenRendering(True)
        self.window.SetSize(*size)
        self.window.SetMultiSamples(0)
        self.window.AddRenderer(self.renderer)
        self.interactor = vtk.vtkGenericRenderWindowInteractor()
        self.interactor.SetRenderWindow(self.window)
        factory.SetMRMLApplicationLogic(slicer.app.applicationLogic())
        for name in (f"vtkMRML{manager}DisplayableManager" for manager in managers):
            if not factory.IsDisplayableManagerRegistered(name):
                factory.RegisterDisplayableManager(name)
        self.managers = slicer.vtkMRMLDisplayableManagerGroup()
        self.managers.Initialize(factory, self.renderer)
        self.managers.SetMRMLDisplayableNode(node)

    def grab(self):
        return window_picture(self.window)

    def close(self):
        self.managers.SetMRMLDisplayableNode(None)
        self.logic.SetMRMLScene(None)
        self.window.Finalize()


def remove_nodes():
    """A view's nodes, also a loaded scene's, outlive Clear. The next view of that name would not replace them."""
    for kind in "vtkMRMLAbstractViewNode", "vtkMRMLSliceCompositeNode":
        for node in slicer.util.getNodesByClass(kind):
            slicer.mrmlScene.RemoveNode(node)


def _in_scene(logic):
    logic.SetMRMLApplicationLogic(slicer.app.applicationLogic())
    logic.SetMRMLScene(slicer.mrmlScene)
    return logic


class SliceView(_View):
    def __init__(self, name, orientation, size):
        self.logic = _in_scene(slicer.vtkMRMLSliceLogic())
        node = self.logic.AddSliceNode(name)
        node.SetOrientation(orientation)
        self.logic.ResizeSliceNode(*size)
        slicer.app.applicationLogic().GetSliceLogics().AddItem(self.logic)
        factory = slicer.vtkMRMLSliceViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, ("ModelSlice", "Markups"), node, size)
        self.renderer.GetActiveCamera().ParallelProjectionOn()
        self.actor = vtk.vtkActor2D()
        self.actor.SetMapper(vtk.vtkImageMapper())
        self.actor.GetMapper().SetColorWindow(255)
        self.actor.GetMapper().SetColorLevel(127.5)
        self.actor.GetProperty().SetDisplayLocationToBackground()
        self.renderer.AddViewProp(self.actor)

    def grab(self):
        port = self.logic.GetImageDataConnection()
        self.actor.GetMapper().SetInputConnection(port)
        self.actor.SetVisibility(port is not None)
        return super().grab()

    def close(self):
        slicer.app.applicationLogic().GetSliceLogics().RemoveItem(self.logic)
        super().close()


class ThreeDView(_View):
    def __init__(self, size):
        self.logic = _in_scene(slicer.vtkMRMLViewLogic())
        factory = slicer.vtkMRMLThreeDViewDisplayableManagerFactory.GetInstance()
        super().__init__(factory, ("Camera", "View", "Model", "Markups"), self.logic.AddViewNode("1"), size)


def chart_picture(node, size=(500, 300)):
    """A chart node of scatter series, drawn by VTK's chart with the settings that qMRMLPlotView passes on."""
    chart, view = vtk.vtkChartXY(), vtk.vtkContextView()
    for series in map(node.GetNthPlotSeriesNode, range(node.GetNumberOfPlotSeriesNodes())):
        plot = chart.AddPlot(chart.LINE)
        plot.SetInputData(series.GetTableNode().GetTable(), series.GetXColumnName(), series.GetYColumnName())
        plot.SetLabel(series.GetName())
        plot.SetColorF(*series.GetColor())
        plot.SetWidth(series.GetLineWidth())
        plot.GetPen().SetLineType(series.GetLineStyle())  # Both enums are in VTK's order.
        plot.SetMarkerStyle(series.GetMarkerStyle())
        plot.SetMarkerSize(series.GetMarkerSize())
    chart.SetTitle(node.GetTitle())
    chart.GetTitleProperties().SetFontSize(node.GetTitleFontSize())
    chart.SetShowLegend(node.GetLegendVisibility())
    chart.GetLegend().GetLabelProperties().SetFontSize(node.GetLegendFontSize())
    for side, name in ((vtk.vtkAxis.BOTTOM, "XAxis"), (vtk.vtkAxis.LEFT, "YAxis")):
        axis = chart.GetAxis(side)
        axis.SetTitle(getattr(node, f"Get{name}Title")())
        axis.GetTitleProperties().SetFontSize(node.GetAxisTitleFontSize())
        axis.GetLabelProperties().SetFontSize(node.GetAxisLabelFontSize())
        if not getattr(node, f"Get{name}RangeAuto")():
            axis.SetBehavior(axis.FIXED)
            axis.SetUnscaledRange(*getattr(node, f"Get{name}Range")())
    view.GetScene().AddItem(chart)
    view.GetRenderWindow().SetOffScreenRendering(True)
    view.GetRenderWindow().SetSize(*size)
    return window_picture(view.GetRenderWindow())
